# Times R expressions for tests/peers.py, or evaluates one on each of many samples.
# Arguments: a file of float64 columns, their names, the number of repeats, set-up code, and
# then the code, or several pieces of code to time.
args <- commandArgs(TRUE)
names <- strsplit(args[2], ",")[[1]]
d <- as.data.frame(matrix(readBin(args[1], "double", file.size(args[1]) / 8), ncol = length(names)))
names(d) <- names
suppressMessages(library(mgcv))
invisible(eval(parse(text = args[4])))
if (args[3] == "0") {
  for (d in split(d, d$sample)) cat(format(eval(parse(text = args[5])), digits = 10), "\n")
} else for (code in lapply(args[-(1:4)], function(text) parse(text = text))) {
  seconds <- replicate(as.integer(args[3]), { start <- Sys.time(); eval(code); difftime(Sys.time(), start, units = "secs") })
  cat(min(seconds), sub("\\D*(\\d+).*", "\\1", grep("VmHWM", readLines("/proc/self/status"), value = TRUE)), "\n")
}
