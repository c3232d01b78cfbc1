"""Seeing inside a model: its layers, its plan's steps, its values and where it looks."""

from cycnn.inspection.attribution import explain, gradcam
from cycnn.inspection.heatmaps import HeatMap
from cycnn.inspection.naming import Cut
from cycnn.inspection.profiling import Profile, StepTime, profile
from cycnn.inspection.summaries import Layer, Summary, summary

__all__ = [
    "Cut",
    "HeatMap",
    "Layer",
    "Profile",
    "StepTime",
    "Summary",
    "explain",
    "gradcam",
    "profile",
    "summary",
]
