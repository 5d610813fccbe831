"""What the app knows and does, apart from any widget: no Qt and no torch."""
