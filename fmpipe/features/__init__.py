"""What a query may know: windows, the engine that computes them, encodings and rules."""
