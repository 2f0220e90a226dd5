"""Race jitgrad against a NumPy tape (HIPS Autograd), JAX and PyTorch."""

import gradients
import harness
import training

if __name__ == "__main__":
    harness.main(gradients.WORKLOADS | training.WORKLOADS, __doc__)
