//! Serves a GPU to Farwarp clients over WebSocket.
