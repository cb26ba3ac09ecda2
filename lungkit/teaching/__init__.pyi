from .assignments import Answer, assess
from .charts import Chart
from .checks import check
from .controls import choice, click, corrective_clicks, play, slider, toggle
from .exercises import Assignment, Exercise, Part
from .explorer import Explorer, explore
from .screen import COLORS, Curtain, Picture, Progress, show

__all__ = [
    "COLORS",
    "Answer",
    "Assignment",
    "Chart",
    "Curtain",
    "Exercise",
    "Explorer",
    "Part",
    "Picture",
    "Progress",
    "assess",
    "check",
    "choice",
    "click",
    "corrective_clicks",
    "explore",
    "play",
    "show",
    "slider",
    "toggle",
]
