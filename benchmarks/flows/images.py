"""Packets that each hold a NumPy image."""

import numpy
from stopwatch import started


def source(count: int):
    image = numpy.zeros((224, 224, 3), numpy.uint8)
    started()
    for i in range(count):
        yield {"id": i, "image": image}


def forward(packet):
    return packet
