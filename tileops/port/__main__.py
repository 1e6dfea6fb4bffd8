from tileops.port.cli import main

main(prog_name="tileops-port")
