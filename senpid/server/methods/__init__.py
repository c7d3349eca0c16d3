"""One handler for each method. `senpid.server.registry` names them."""
