from evaltide.cli.main import main

main()
