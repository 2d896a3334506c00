"""The rectifier: its inputs, networks, training, calibration and report."""
