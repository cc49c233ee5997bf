from fewface.cli import main

main()
