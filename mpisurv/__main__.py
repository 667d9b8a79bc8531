from mpisurv.cli.main import main

main()
