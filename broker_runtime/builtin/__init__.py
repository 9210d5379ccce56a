"""The brokers, sinks and ready-made bricks that come with Composer."""
