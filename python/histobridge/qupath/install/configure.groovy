// Run by `histobridge qupath install`. QuPath's own classes store its preferences, whatever the system.
import java.nio.file.Files
import qupath.lib.gui.UserDirectoryManager
import qupath.lib.gui.prefs.PathPrefs

def directories = UserDirectoryManager.getInstance()
if (directories.userPath == null) {
    // A directory that is set but unreachable, as on a network drive, must not be replaced by the default.
    def configuredPath = PathPrefs.userPathProperty().get()
    if (configuredPath != null) {
        throw new IOException("The user directory $configuredPath does not exist")
    }
    directories.userPath = Files.createDirectories(PathPrefs.getDefaultQuPathUserDirectory())
}
PathPrefs.createPersistentPreference('histobridge.python', '').set(System.getenv('HISTOBRIDGE_PYTHON'))
if (!PathPrefs.savePreferences()) {
    throw new IOException('The preferences cannot be saved')
}
println 'HistoBridge result userDirectory=' + URLEncoder.encode(directories.userPath.toString(), 'UTF-8')
