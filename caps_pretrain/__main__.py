"""`python -m caps_pretrain`, the form that torchrun and accelerate launch."""

from caps_pretrain.cli import main

if __name__ == "__main__":
    main(prog_name="caps-pretrain")
