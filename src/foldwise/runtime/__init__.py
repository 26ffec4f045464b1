"""The worker processes that own a device, their heartbeats, and the watchdog."""
