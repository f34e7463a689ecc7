"""One module per command. `ctx.obj` is the workspace's folder."""
