package histobridge.core;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import histobridge.bridge.Monitor;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Set;
import java.util.concurrent.CancellationException;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class LockedFileTest {
    private Path path;

    @BeforeEach
    void createFile(@TempDir Path directory) throws IOException {
        path = Files.writeString(directory.resolve("data.qpdata"), "old");
    }

    @Test
    void replacesFileOnlyOnCommit() throws IOException {
        try (var file = new LockedFile(path, Monitor.NONE)) {
            stageText(file);
        }
        assertEquals("old", Files.readString(path));
        assertEquals(Set.of("data.qpdata", ".histobridge.lock"), Set.of(path.getParent().toFile().list()));
        try (var file = new LockedFile(path, Monitor.NONE)) {
            stageText(file);
            assertTrue(file.existed() && file.commit());
        }
        assertEquals("new", Files.readString(path));
    }

    @Test
    void keepsConcurrentChange() throws IOException {
        try (var file = new LockedFile(path, Monitor.NONE)) {
            stageText(file);
            Files.writeString(path, "saved by QuPath");
            assertFalse(file.commit());
        }
        assertEquals("saved by QuPath", Files.readString(path));
    }

    @Test
    void waitsForLockUntilCancelled() throws IOException {
        try (var file = new LockedFile(path, Monitor.NONE)) {
            stageText(file);
            Monitor interrupter = (stage, fraction) -> Thread.currentThread().interrupt();
            assertThrows(CancellationException.class, () -> new LockedFile(path, interrupter).close());
            assertTrue(Thread.interrupted());
            assertTrue(file.commit());
        }
    }

    private static void stageText(LockedFile file) throws IOException {
        try (var stream = file.openStagingFile()) {
            stream.write("new".getBytes(UTF_8));
        }
    }
}
