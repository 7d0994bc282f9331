from spdrf.cli import main

main(prog_name="spdrf")
