"""One module a broker, each naming it PLUGIN."""
