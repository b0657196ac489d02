"""A real Kubernetes on this machine, with the chart installed. scripts/test-cluster runs the suite on it."""
