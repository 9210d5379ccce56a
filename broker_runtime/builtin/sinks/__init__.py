"""The built-in sinks. Each module is one plugin, which it names PLUGIN."""
