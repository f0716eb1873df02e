from tfckpt_cli.main import main

main(prog_name="tfckpt")
