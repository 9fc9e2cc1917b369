"""What the model scripts share: arguments, data, the training loop, timing and KPI output."""
