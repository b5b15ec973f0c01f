package histobridge.bridge;

import java.io.IOException;

/** Serves an image that Python cannot open itself. Called concurrently. */
@FunctionalInterface
public interface PixelReader {
    PixelReader NONE = (level, x, y, width, height) -> {
        throw new IOException("this job was given no image");
    };

    /** Returns rows of interleaved 8-bit RGB. The box is in pixels of the pyramid {@code level}. */
    byte[] read(int level, int x, int y, int width, int height) throws IOException;
}
