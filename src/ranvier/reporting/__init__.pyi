from .api import report as report
from .html_report import Report as Report
