from jaxbasis.cli import main

raise SystemExit(main())
