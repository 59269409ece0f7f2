from prefect_sweep.cli import main

main()
