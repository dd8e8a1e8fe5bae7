"""What training and prediction use."""
