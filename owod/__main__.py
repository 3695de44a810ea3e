from owod.cli import main

main()
