from senpid_cli.main import main

main()
