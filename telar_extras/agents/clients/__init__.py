"""One module for each agent client. They only translate, and have no SQL."""
