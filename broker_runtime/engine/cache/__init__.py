"""The results of bricks with `cache`, kept from run to run."""
