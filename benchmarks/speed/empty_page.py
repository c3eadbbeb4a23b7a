"""A Streamlit app with nothing but a heading: `python -m benchmarks.speed.empty_page HOST PORT`."""

import sys

import streamlit as st
import uvicorn
from streamlit.web.bootstrap import load_config_options

if __name__ == "__main__":
    app = st.App(lambda: st.header("Empty"))
    load_config_options({"browser.gatherUsageStats": False, "server.enableCORS": False})
    uvicorn.run(app, host=sys.argv[1], port=int(sys.argv[2]))
