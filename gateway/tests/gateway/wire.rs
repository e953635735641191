//! What the SDK never sends, from a client on another WebSocket library.

use std::collections::VecDeque;

use farwarp_protocol::command::{
    AddChild, ClearError, Close, Command, DestroyEvent, DeviceCopy, Download, Fill, Launch,
    LaunchGraph, LoadFunction, LoadModule, Map, ModuleData, RecordEvent, Unmap, Upload, WaitEvent,
};
use farwarp_protocol::control::Control;
use farwarp_protocol::envelope::Envelope;
use farwarp_protocol::handshake::SUBPROTOCOL;
use farwarp_protocol::limits::CHUNK_BYTES;
use farwarp_protocol::record::{Kind, Record, Scratch};
use farwarp_protocol::reply::{DeviceFacts, Reply};
use farwarp_protocol::{Code, EventId, FunctionId, GraphId, ModuleId, Op, Site, StreamId, args};
use farwarp_testkit::{Gateway, PATIENCE, eventually};
use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::support::job::assert_works;
use crate::support::{assert_mentions, connect};

const PTX: &[u8] = include_bytes!("kernels.ptx");
const SITE: Site = Site(7);
const STREAM: StreamId = StreamId(0);

/// It acknowledges nothing and answers no ping, so its gateway needs a long heartbeat.
struct Client {
    socket: WebSocketStream<TcpStream>,
    messages: u64,
    op: Op,
    replies: VecDeque<(Reply, Vec<u8>)>,
    goodbye: Option<(Code, String)>,
}

fn gateway() -> Gateway {
    Gateway::with_config(
        "limits.window = \"2MiB\"\ntimeouts = { heartbeat = \"10min\", grace = \"10min\" }",
    )
}

fn record(command: impl Into<Command>, tail: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let command = command.into();
    command.write(&mut Scratch::default(), &mut bytes, tail);
    bytes
}

fn message(number: u64, received: u64, records: &[u8]) -> Message {
    Message::binary([&Envelope { number, received }.to_bytes(), records].concat())
}

fn download(address: u64, len: usize) -> Download {
    Download {
        site: SITE,
        stream: STREAM,
        address,
        len: len as u32,
    }
}

impl Client {
    /// Maps one granule at the start of the session's addresses.
    async fn open(gateway: &Gateway) -> (Self, DeviceFacts) {
        let request = ClientRequestBuilder::new(gateway.url().parse().unwrap());
        let stream = TcpStream::connect(gateway.address()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let upgraded = client_async(request.with_sub_protocol(SUBPROTOCOL), stream).await;
        let mut client = Self {
            socket: upgraded.unwrap().0,
            messages: 0,
            op: 0,
            replies: VecDeque::new(),
            goodbye: None,
        };
        let (Reply::Greeting(greeting), _) = client.reply().await else {
            panic!("the greeting comes first");
        };
        let (site, address, len) = (SITE, greeting.device.address_base, greeting.device.granule);
        client.send(Map { site, address, len }, &[]).await;
        (client, greeting.device)
    }

    async fn send(&mut self, command: impl Into<Command>, tail: &[u8]) {
        self.op += 1;
        self.send_records(&record(command, tail)).await;
    }

    async fn send_records(&mut self, records: &[u8]) {
        self.messages += 1;
        let message = message(self.messages, 0, records);
        self.socket.send(message).await.unwrap();
    }

    async fn receive(&mut self) {
        assert_eq!(self.goodbye, None);
        let next = tokio::time::timeout(PATIENCE, self.socket.next()).await;
        let bytes = next.unwrap().unwrap().unwrap().into_data();
        let (envelope, mut records) = Envelope::split(&bytes).unwrap();
        let scratch = &mut Scratch::default();
        while !records.is_empty() {
            let record = Record::take(&mut records).unwrap();
            if envelope.number > 0 {
                let reply = Reply::decode(&record, scratch).unwrap();
                self.replies.push_back((reply, record.tail.to_vec()));
            } else if let Control::Goodbye(goodbye) = Control::decode(&record, scratch).unwrap() {
                self.goodbye = Some((goodbye.code, goodbye.message));
            }
        }
    }

    /// The next reply that is a greeting, a failure or the outcome of a request.
    async fn reply(&mut self) -> (Reply, Vec<u8>) {
        use Reply::{Answer, Data, Failed, Greeting, Skipped};
        loop {
            match self.replies.pop_front() {
                Some(found @ (Greeting(_) | Failed(_) | Answer(_) | Data(_) | Skipped(_), _)) => {
                    return found;
                }
                Some(_) => {}
                None => self.receive().await,
            }
        }
    }

    /// Sends a request, and returns the tail of its answer.
    async fn ask(&mut self, request: impl Into<Command>) -> Vec<u8> {
        self.send(request, &[]).await;
        match self.reply().await {
            (Reply::Answer(answer), tail) if answer.op == self.op => tail,
            (Reply::Data(data), tail) if data.op == self.op => tail,
            (other, _) => panic!("request {} got {other:?}", self.op),
        }
    }

    /// Checks that the command fails with `code`, that a read is then skipped, and that the
    /// session works after the error is cleared.
    async fn refused(&mut self, base: u64, code: Code, command: impl Into<Command>, tail: &[u8]) {
        let command = command.into();
        self.send(command.clone(), tail).await;
        match self.reply().await.0 {
            Reply::Failed(failed) => assert_eq!(
                (failed.op, failed.code, failed.fatal),
                (self.op, code, false),
                "{command:?}: {}",
                failed.message
            ),
            other => panic!("{command:?} got {other:?}"),
        }
        self.send(download(base, 8), &[]).await;
        loop {
            match self.reply().await.0 {
                Reply::Skipped(skipped) if skipped.op == self.op => break,
                // The failed command was a request itself.
                Reply::Skipped(skipped) if skipped.op == self.op - 1 => {}
                other => panic!("a read after {command:?} got {other:?}"),
            }
        }
        self.ask(ClearError {}).await;
        let bytes = self.op.to_le_bytes();
        self.send(upload(base), &bytes).await;
        assert_eq!(self.ask(download(base, 8)).await, bytes);
    }

    async fn ending(mut self) -> (Code, String) {
        loop {
            match self.goodbye.take() {
                Some(goodbye) => return goodbye,
                None => self.receive().await,
            }
        }
    }
}

fn upload(address: u64) -> Upload {
    Upload {
        site: SITE,
        stream: STREAM,
        address,
        cache: false,
    }
}

fn launch(stream: StreamId, function: u32, block_width: u32) -> Launch {
    Launch {
        site: SITE,
        queue: stream.into(),
        function: FunctionId(function),
        grid: [1; 3],
        block: [block_width, 1, 1],
        shared_bytes: 0,
        cooperative: false,
    }
}

#[tokio::test]
#[rustfmt::skip] // One case a line.
async fn wrong_commands_get_their_errors_and_the_session_goes_on() {
    let gateway = gateway();
    let (mut client, device) = Client::open(&gateway).await;
    let (base, granule, site, stream) = (device.address_base, device.granule, SITE, STREAM);
    let (module, cut_short, event, graph) = (ModuleId(1), ModuleId(2), EventId(1), GraphId(1));
    let function = |id, name: &str| LoadFunction { site, function: FunctionId(id), module, name: name.into() };
    let fill = |address, count| Fill { site, queue: stream.into(), address, count, value: 1, width: 4 };
    let copy = |from, to, len| DeviceCopy { site, queue: stream.into(), from, to, len };
    let pointer = [&args::prefix(8)[..], &base.to_le_bytes()].concat();
    let gone = base + granule;

    client.send(ModuleData { site, module }, PTX).await;
    client.ask(LoadModule { site, module, source: false }).await;
    client.send(function(1, "store_to"), &[]).await;
    client.send(ModuleData { site, module: cut_short }, &PTX[..PTX.len() - 20]).await;
    client.send(RecordEvent { site, stream, event, timing: false }, &[]).await;
    client.send(DestroyEvent { event }, &[]).await;
    client.send(Map { site, address: gone, len: granule }, &[]).await;
    client.send(Unmap { address: gone }, &[]).await;

    let cases: Vec<(Code, Command, &[u8])> = vec![
        (Code::INVALID_HANDLE, WaitEvent { site, stream, event }.into(), &[]),
        (Code::INVALID_HANDLE, launch(StreamId(9), 1, 1).into(), &pointer),
        (Code::INVALID_HANDLE, launch(stream, 9, 1).into(), &pointer),
        (Code::INVALID_HANDLE, LaunchGraph { site, stream, graph }.into(), &[]),
        (Code::INVALID_HANDLE, AddChild { site, graph, child: graph }.into(), &[]),
        (Code::INVALID_HANDLE, function(1, "fold").into(), &[]),
        (Code::NOT_FOUND, function(2, "absent").into(), &[]),
        (Code::OUT_OF_RANGE, download(gone, 1).into(), &[]),
        (Code::OUT_OF_RANGE, download(u64::MAX, 2).into(), &[]),
        (Code::OUT_OF_RANGE, upload(gone - 1).into(), &[1, 2]),
        (Code::OUT_OF_RANGE, fill(base, 1 << 62).into(), &[]),
        (Code::OUT_OF_RANGE, copy(base + 8, base, u64::MAX - 7).into(), &[]),
        (Code::INVALID_VALUE, copy(base + 8, base, 16).into(), &[]),
        (Code::INVALID_VALUE, fill(base + 1, 1).into(), &[]),
        (Code::INVALID_VALUE, download(base, CHUNK_BYTES + 1).into(), &[]),
        (Code::INVALID_VALUE, Map { site, address: base, len: granule }.into(), &[]),
        (Code::INVALID_VALUE, Map { site, address: gone, len: granule.wrapping_neg() }.into(), &[]),
        (Code::INVALID_LAUNCH, launch(stream, 1, u32::MAX).into(), &pointer),
        (Code::INVALID_ARGUMENTS, launch(stream, 1, 1).into(), &[]),
        (Code::INVALID_ARGUMENTS, launch(stream, 1, 1).into(), &pointer[..6]),
        (Code::INVALID_MODULE, LoadModule { site, module: cut_short, source: false }.into(), &[]),
        (Code::UNSUPPORTED, Command::Unknown(9999), b"from a later release"),
    ];
    for (code, command, tail) in cases {
        client.refused(base, code, command, tail).await;
    }
    client.send(launch(stream, 1, 1), &pointer).await;
    assert_eq!(client.ask(download(base, 4)).await, 1u32.to_le_bytes());
}

#[tokio::test]
async fn malformed_bytes_end_only_their_own_session() {
    let gateway = gateway();
    let neighbour = connect(&gateway);
    let whole = record(download(0, 0), &[]);
    let cases = [
        (Message::text("hello"), "unexpected"),
        (Message::binary(vec![1; 15]), "its envelope"),
        (message(3, 0, &whole), "message 2 was due"),
        (message(2, 99, &whole), "acknowledges message 99"),
        (
            message(2, 0, &whole[..whole.len() - 1]),
            "middle of a record",
        ),
        (
            message(2, 0, &[Download::KIND as u8, 1, 0, 0]),
            "validation",
        ),
        (message(2, 0, &[0, 99, 1]), "back-reference"),
    ];
    for (message, words) in cases {
        let (mut client, _) = Client::open(&gateway).await;
        client.socket.send(message).await.unwrap();
        let (code, reason) = client.ending().await;
        assert_eq!(code, Code::PROTOCOL_VIOLATION, "{reason}");
        assert_mentions(&reason, words);
    }
    assert_works(&neighbour);
}

#[tokio::test]
async fn a_client_that_ignores_its_credit_loses_only_its_own_session() {
    let gateway = gateway();
    let neighbour = connect(&gateway);
    let (mut client, device) = Client::open(&gateway).await;
    // More replies than the window and the staging memory hold stop the worker in this message.
    let len = CHUNK_BYTES.min(device.granule as usize);
    let read = record(download(device.address_base, len), &[]);
    client.send_records(&read.repeat((32 << 20) / len)).await;
    for _ in 0..8 {
        let chunk = vec![0; CHUNK_BYTES];
        client.send(Command::Unknown(9999), &chunk).await;
    }
    // The goodbye waits behind those replies, and only for a second.
    eventually("it ends", || gateway.log().contains("protocol_violation"));
    assert_mentions(&gateway.log(), "credit of 2097152 bytes");
    assert_works(&neighbour);
}

#[tokio::test]
async fn a_closed_session_stops_waiting_for_a_client_that_breaks_the_protocol() {
    let gateway = gateway();
    let (mut client, _) = Client::open(&gateway).await;
    client.ask(Close {}).await;
    // The worker is waiting for an acknowledgement, which it could no longer read.
    client.socket.send(Message::text("hello")).await.unwrap();
    assert_eq!(client.ending().await.0, Code::CLOSED);
}
