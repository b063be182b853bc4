"""`backend.transport`, compiled."""

from gpukm.backend import transport
from gpukm.backend.cpu.jit import compiled, inlined

for _part in transport.PARTS:
    inlined(_part)

solve = compiled(transport.solve)
