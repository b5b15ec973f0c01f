// Run by `histobridge doctor`: makes a round trip from QuPath through the extension to Python.
def result = [:]
try {
    def extension = Class.forName('histobridge.qupath.HistoBridge', true, Thread.currentThread().contextClassLoader)
    result.device = extension.til().describe().device()
    result.python = extension.python().toString()
} catch (ClassNotFoundException ignored) {
    result.error = 'The extension is not installed; run `histobridge qupath install`.'
} catch (RuntimeException failure) {
    result.error = failure.message
}
println 'HistoBridge result ' + result.collect { name, text -> "$name=${URLEncoder.encode(text, 'UTF-8')}" }.join('&')
