"""What is predicted: how labels are made, and each kind's loss, metrics and score columns."""
