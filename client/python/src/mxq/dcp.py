"""PyTorch's Distributed Checkpoint, compressed.

dcp.save(state, storage_writer=mxq.dcp.Writer("step-40", base="step-20"))
dcp.load(state, storage_reader=mxq.dcp.Reader("step-40"))
"""

from mxq._dcp.reader import Reader
from mxq._dcp.writer import Writer

__all__ = ["Reader", "Writer"]
