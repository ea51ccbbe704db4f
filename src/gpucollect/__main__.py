from gpucollect._cli import main

main()
