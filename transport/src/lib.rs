//! Internal to Farwarp: a resumable message channel over WebSocket.
