from epic.cli.main import main

main()
