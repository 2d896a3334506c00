"""The rectifier: its inputs, networks, training, calibration, report and files."""
