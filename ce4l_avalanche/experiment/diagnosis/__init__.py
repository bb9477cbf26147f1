"""`ce4l check` and `ce4l doctor`."""
