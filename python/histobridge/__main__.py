from histobridge.cli import main

main()
