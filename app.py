"""The web app's entry point, for a checkout and for a Hugging Face Space."""

from rgdm.deployment.space import main

if __name__ == "__main__":
    main()
