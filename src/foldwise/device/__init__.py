"""One small interface to an accelerator, with native torch and XLA behind it."""
