"""What this PC has, found without importing torch."""

from frostfire_engine.hardware.gpus import Gpu, GpuReading, read_gpu
from frostfire_engine.hardware.machine import Machine, describe

__all__ = ["Gpu", "GpuReading", "Machine", "describe", "read_gpu"]
