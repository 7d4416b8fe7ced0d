from auxnav.cli.main import main

main()
