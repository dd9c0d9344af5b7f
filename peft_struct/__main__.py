"""`python -m peft_struct`, the form that `torchrun -m` and `accelerate launch -m` take."""

from peft_struct.cli import main

if __name__ == "__main__":
    main(prog_name="peft-struct")
