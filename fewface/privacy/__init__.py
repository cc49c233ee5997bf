"""Differential privacy as the server and a device share it: the noise, and what it costs."""
