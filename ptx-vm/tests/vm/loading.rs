//! What the loader accepts, and what it says about the rest.

use farwarp_ptx_vm::{LaunchShape, LoadError, Memory, Module, Span};

use crate::exercise::{HEADER, kernel_around};
use crate::rig::Rig;

fn refusal(text: &str) -> LoadError {
    Module::load(text, &mut Memory::default())
        .err()
        .unwrap_or_else(|| panic!("loaded {text:.300}"))
}

#[test]
fn a_refused_instruction_is_named_with_its_line() {
    for (body, cause) in [
        (
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%f1}, {%r1};",
            "`mma.sync.aligned.m16n8k8",
        ),
        (
            "tex.2d.v4.f32.f32 {%f1,%f2,%f3,%f4}, [%rd1, {%f5,%f6}];",
            "`tex.2d.v4.f32.f32` is not supported",
        ),
        ("cvt.rna.tf32.f32 %r1, %f1;", "`cvt.rna.tf32.f32`"),
        (
            "add.fast.s32 %r1, %r1, 1;",
            "`add.fast.s32`: the modifier `.fast`",
        ),
        ("add.s64 %r1, %r1, 1;", "`%r1` is not a 64-bit register"),
        ("add.s32 %r1, %r1;", "expected 3 operands, found 2"),
        ("add.s32 4, %r1, 1;", "destination"),
        ("mov.u32 %r999, 1;", "`%r999` is not declared"),
        ("mov.u32 %r1, %clusterid.x;", "`%clusterid.x`"),
        ("@%r1 ret;", "`%r1` is not a predicate"),
        ("bra nowhere;", "`nowhere` is not defined"),
        ("ld.param.u64 %rd1, [out+4];", "outside `out`"),
        ("ld.shared.u32 %r1, [out];", "another state space"),
        ("mov.u32 %r1, 99999999999999999999;", "not a valid number"),
        (
            ".local .b8 huge[4294967296][4294967296];",
            "local memory exceeds",
        ),
    ] {
        let error = refusal(&kernel_around(&format!("/* one\ntwo */ ret;\n{body}")));
        assert!(
            error.line == 7 && error.message.contains(cause),
            "{body}: {error}"
        );
    }
}

#[test]
fn a_refused_module_says_why() {
    for (items, cause) in [
        (
            ".extern .func malloc(); .entry k() { call malloc; }",
            "`malloc` is not defined",
        ),
        (
            ".func f(.param .b32 a) {} .entry k() { call f; }",
            "do not match",
        ),
        (".entry k() {} .entry k() {}", "`k` is defined twice"),
        (".entry k() .reqnctapercluster 2 {}", "`.reqnctapercluster`"),
        (".entry k(.param .b8 big[32765]) {}", "exceed 32764 bytes"),
        (
            ".shared .b8 s[49153]; .entry k() { st.shared.u8 [s], 0; }",
            "shared memory",
        ),
        (".global .b8 g[1073741825];", "variables exceed"),
        (".global .b8 g[1] = {1, 2};", "too many initial values"),
        (".global .align 3 .b8 g;", "alignment of 3"),
        (".global .texref t;", "`.texref`"),
        (".extern .global .u32 g;", "cannot be linked"),
        (".entry k() {", "the end of the text"),
        ("/* open", "unclosed comment"),
    ] {
        let error = refusal(&format!("{HEADER}{items}"));
        assert!(
            error.line == 4 && error.message.contains(cause),
            "{items}: {error}"
        );
    }
    assert_eq!(
        refusal("__global__ void k() {}").to_string(),
        "line 1: expected `.version`, found `__global__`"
    );
    assert!(
        refusal(&HEADER.replace("64", "32"))
            .message
            .contains("must be 64")
    );
}

#[test]
fn hostile_sizes_are_refused_or_cost_nothing() {
    assert!(
        refusal(&kernel_around(&"{".repeat(1 << 20)))
            .message
            .contains("nest")
    );
    assert!(
        refusal(&kernel_around(&format!(
            "mov.b32 %r1, {}",
            "{".repeat(1 << 20)
        )))
        .message
        .contains("operand")
    );
    assert!(refusal(&kernel_around(&"x".repeat(1 << 20))).message.len() < 1000);
    let table = format!("L: T: .branchtargets L{};", ",L".repeat(30_000));
    let error = refusal(&kernel_around(&(table + &"brx.idx %r1, T;".repeat(100))));
    assert!(error.message.contains("decodes to more than"));

    let many = ".reg .b64 many<18446744073709551615>; mov.u64 many9999999999, 5; st.u64 [%rd0], many9999999999;";
    assert_eq!(Rig::run_body(many, 1).unwrap()[0], 5);
}

#[test]
fn a_byte_order_mark_crlf_and_a_final_nul_make_no_difference() {
    let text = kernel_around(".loc 1 2 3\n// note\nst.u64 [%rd0], 7;");
    let mut rig = Rig::new(&format!("\u{feff}{}\0", text.replace('\n', "\r\n")));
    rig.run("k", LaunchShape::linear(1, 1)).unwrap();
    assert_eq!(rig.output(1), [7]);
}

#[test]
fn kernels_describe_their_parameters_and_bounds() {
    let rig = Rig::new(&format!(
        "{HEADER} .shared .b8 used[100]; .shared .b8 unused[40000];
        .func f() {{ st.shared.u8 [used], 0; }}
        .entry most(.param .u8 a, .param .align 16 .b8 b[20], .param .u64 .ptr .align 1 c) .maxntid 8, 4 {{ call f; }}
        .entry exact() .reqntid 8, 4 {{}}"
    ));
    let [most, exact] = rig.module.kernels() else {
        panic!()
    };
    assert_eq!(
        most.parameters(),
        [(0, 1), (16, 20), (40, 8)].map(|(offset, size)| Span { offset, size })
    );
    assert_eq!(
        (most.static_shared_bytes(), exact.static_shared_bytes()),
        (100, 0)
    );

    let fitting = LaunchShape::linear(1, 32);
    assert_eq!(most.check(&fitting, 48), Ok(()));
    assert_eq!(
        exact.check(
            &LaunchShape {
                block: [8, 4, 1],
                ..fitting
            },
            0
        ),
        Ok(())
    );
    assert!(
        exact
            .check(&fitting, 0)
            .unwrap_err()
            .to_string()
            .contains("requires blocks of [8, 4, 1]")
    );
    for (shape, bytes, cause) in [
        (fitting, 47, "48 bytes"),
        (LaunchShape::linear(1, 33), 48, "32 threads"),
        (LaunchShape::linear(0, 1), 48, "grid"),
        (
            LaunchShape {
                dynamic_shared_bytes: u32::MAX,
                ..fitting
            },
            48,
            "shared memory",
        ),
        (
            LaunchShape {
                cooperative: true,
                ..LaunchShape::linear(65, 1)
            },
            48,
            "cooperatively",
        ),
    ] {
        assert!(
            most.check(&shape, bytes)
                .unwrap_err()
                .to_string()
                .contains(cause),
            "{cause}"
        );
    }
}

#[test]
fn module_variables_are_initialized_and_released() {
    let mut rig = Rig::new(&format!(
        "{HEADER} .const .f32 c[] = {{1.5, -2e-1}}; .global .b8 packed[2] = {{0xFF(generic(c)+4), 0xFF000000000000(c)}};"
    ));
    let [constant, packed] = rig.module.globals() else {
        panic!()
    };
    assert!(
        constant.is_constant && constant.size == 8 && !Memory::MAPPABLE.contains(&packed.address)
    );
    let mut bytes = [0; 10];
    rig.memory.read(constant.address, &mut bytes).unwrap();
    assert_eq!(
        bytes[..],
        [
            &1.5f32.to_le_bytes()[..],
            &(-0.2f32).to_le_bytes(),
            &[4, (constant.address >> 48) as u8]
        ]
        .concat()
    );
    rig.module.unload(&mut rig.memory);
    assert!(rig.memory.read(constant.address, &mut bytes).is_err());
}
