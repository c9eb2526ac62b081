"""Entry point of `python -m rgdm` and `torchrun -m rgdm`."""

from rgdm.cli import main

main()
