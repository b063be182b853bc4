"""What users call: parameters, input conventions and messages."""
