from fusion_jax.cli import main

main()
